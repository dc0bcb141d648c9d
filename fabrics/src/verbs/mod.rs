//! InfiniBand and RoCE through libibverbs.
