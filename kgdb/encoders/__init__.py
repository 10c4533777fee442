"""Graph convolutions over typed edges. The layers also work standalone, on any PyG `Data`."""

from kgdb.graph import pyg

with pyg.quiet_import():
    from kgdb.encoders.rgcn import RelationalConv
    from kgdb.encoders.wgcn import WGCNConv

__all__ = ["RelationalConv", "WGCNConv"]
