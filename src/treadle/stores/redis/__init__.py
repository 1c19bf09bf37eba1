"""The store on Redis 7 or Valkey.

Each operation is one of the Lua `scripts`, made from the modules of the `library`. Start reading
at `library/keys.lua` and `scripts/exchange.lua`.
"""

from treadle.stores.redis.store import RedisStore

__all__ = ["RedisStore"]
