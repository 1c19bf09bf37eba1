"""The store on Redis 7 or Valkey.

Each operation is one of the Lua `scripts`, made from the modules of the `library`. Start reading
at `library/keys.lua` and `scripts/exchange.lua`. A script gets only the functions and keys that its
code names, so name them outright, as in `keys.jobs`, and never by a variable.
"""

from treadle.stores.redis.store import RedisStore

__all__ = ["RedisStore"]
