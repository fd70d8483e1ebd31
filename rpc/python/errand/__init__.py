"""Actor-style RPC over shared memory, TCP and RDMA, for asyncio and for blocking code."""
import atexit

from . import _core
from ._actors import Actor, current_call
from ._cluster import Cluster
from ._core import AnyPointer, Bulk, Call, List, Method, Pending, Ref, Registration, Struct
from ._errors import (
    Cancelled, Code, DeadlineExceeded, Deadlock, Declined, Delivery, Disconnected, Error, Failed, InvalidArgument,
    NotFound, Overloaded, PermissionDenied, ProtocolError, Stale, TooLarge, Unimplemented,
)
from ._messaging import Endpoint, Message, Messenger, TagInfo
from ._node import Node, balance, connect
from ._records import ActorEnd, Connection, NewPeer, PeerIdentity
from ._schema import Schema, load
from ._values import cast, close, connection, flush, has, interface_of, metadata, monitor, to_dict, to_string, which

__version__ = _core.version
__all__ = [
    "Actor", "ActorEnd", "AnyPointer", "Bulk", "Call", "Cancelled", "Cluster", "Code", "Connection", "DeadlineExceeded",
    "Deadlock", "Declined", "Delivery", "Disconnected", "Endpoint", "Error", "Failed", "InvalidArgument", "List",
    "Message", "Messenger", "Method", "NewPeer", "Node", "NotFound", "Overloaded", "PeerIdentity", "Pending",
    "PermissionDenied", "ProtocolError", "Ref", "Registration", "Schema", "Stale", "Struct", "TagInfo", "TooLarge",
    "Unimplemented", "balance", "cast", "close", "connect", "connection", "current_call", "flush", "has",
    "interface_of", "load", "metadata", "monitor", "to_dict", "to_string", "which",
]

# So that tracebacks and pickles name them as users do.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__

# While the interpreter is whole. Threads that still wait for a call then get an error.
atexit.register(_core.close_all)
