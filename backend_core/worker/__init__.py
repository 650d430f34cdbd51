"""The worker, which lets another process use this one's backends, and the messages to it.

`backend-core worker` serves the requests that the backend `remote` makes. See docs/board.md.
"""

from .channel import PROTOCOL_VERSION, Channel, Message

__all__ = ["PROTOCOL_VERSION", "Channel", "Message"]
