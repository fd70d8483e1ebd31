"""Plain values that the API gives."""
from typing import Literal, NamedTuple


class PeerIdentity(NamedTuple):
    """What the other end of a connection has proved. The fields after `fingerprint` are a certificate's."""

    proof: Literal["none", "certificate", "cluster_key", "same_node", "same_group"]
    fingerprint: str
    subject: str
    issuer: str
    common_name: str
    dns_names: tuple[str, ...]
    ip_addresses: tuple[str, ...]
    uris: tuple[str, ...]


class NewPeer(NamedTuple):
    """A peer that the `authorize` hook is asked about."""

    identity: PeerIdentity
    address: str
    dialled: bool


class Connection(NamedTuple):
    """An open connection. `reason` says why no better transport is in use."""

    peer: str
    transport: str
    reason: str
    identity: PeerIdentity


class ActorEnd(NamedTuple):
    """What a monitor reports."""

    kind: Literal["stopped", "crashed", "node_lost"]
    reason: str
