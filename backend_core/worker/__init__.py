"""The worker: a server process that runs this machine's backends for another machine.

`backend-core worker` starts it, and the backend `remote` is its client. See docs/board.md.
"""

from .channel import PROTOCOL_VERSION, Channel, Message

__all__ = ["PROTOCOL_VERSION", "Channel", "Message"]
