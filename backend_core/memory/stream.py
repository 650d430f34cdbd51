"""The point at which asynchronous work is complete."""


class Stream:
    """One backend's queue of work in one working memory. This base class is synchronous.

    Steps and transfers on a stream take effect in the order that they are called, and are
    complete when `finish` returns. The engine finishes a stream before another backend runs,
    before it returns outputs, and after a run that failed or was interrupted.
    """

    def finish(self) -> None:
        """Wait for all queued work, and raise any error that it met."""

    def close(self) -> None:
        """Release the queue. No work is pending."""
