"""The shared store: one Redis database (not a cluster) for any number of replicas. Each change is one Lua script."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import redis

from afra.schemas.errors import InputError
from afra.serving.service.stores.store import (
    FORMAT_VERSION,
    KEPT_SECONDS,
    PAGE,
    Change,
    Store,
    StoreError,
    check_format,
    microseconds,
)

TIMEOUT_SECONDS = 1.0

# Facts are sorted sets, scored by their time and then their place within that second. The journal is one too, of
# `<position>:<entry>`. Lua prints large numbers inexactly unless it is told how.
_COMMON = """
local function whole(number) return string.format('%.0f', number) end
local function head() return redis.call('HGET', 'afra:state', 'position') or '0' end
local function append(position, entry)
    redis.call('ZADD', 'afra:journal', position, position .. ':' .. entry)
    redis.call('HINCRBY', 'afra:state', 'bytes', #entry)
end
local function remove(first, last)
    local members = redis.call('ZRANGEBYSCORE', 'afra:journal', first, last)
    redis.call('ZREMRANGEBYSCORE', 'afra:journal', first, last)
    for _, member in ipairs(members) do
        redis.call('HINCRBY', 'afra:state', 'bytes', whole(string.find(member, ':', 1, true) - #member))
    end
    return #members
end
"""
_READ = """
local lists = {}
for index, key in ipairs(cjson.decode(ARGV[1])) do
    lists[index] = '[' .. table.concat(redis.call('ZREVRANGE', 'afra:facts:' .. key, 0, ARGV[2] - 1), ',') .. ']'
end
return {'[' .. table.concat(lists, ',') .. ']', head()}
"""
_WRITE = """
local change, entry, new = cjson.decode(ARGV[1]), ARGV[2], 0
-- A full Redis refuses only a script's first write, and only one that may need memory. It may always forget.
if #change.drop == 0 then redis.call('HSETNX', 'afra:state', 'format', ARGV[5]) end
for _, key in ipairs(change.drop) do redis.call('DEL', 'afra:facts:' .. key) end
for _, fact in ipairs(change.add) do
    local key, second = 'afra:facts:' .. fact[1], fact[2] * 10000
    local last = redis.call('ZREVRANGEBYSCORE', key, whole(second + 9999), whole(second), 'WITHSCORES', 'LIMIT', 0, 1)
    local score = last[2] and math.min(last[2] + 1, second + 9999) or second
    if redis.call('ZADD', key, 'NX', whole(score), fact[3]) == 1 then
        new = new + 1
        redis.call('ZREMRANGEBYRANK', key, 0, -change.limit - 1)
        if not change.lasting then redis.call('EXPIRE', key, ARGV[4]) end
    end
end
for item, available in pairs(change.stock) do redis.call('HSET', 'afra:stock', item, tostring(available)) end
for item, available in pairs(change.retire) do
    if redis.call('HGET', 'afra:stock', item) == tostring(available) then redis.call('HDEL', 'afra:stock', item) end
end
if entry ~= '' and (new > 0 or #change.add == 0) then
    local position = whole(math.max(head() + 1, tonumber(ARGV[3])))
    append(position, entry)
    redis.call('HSET', 'afra:state', 'position', position)
end
return new
"""
_REWRITE = "if remove(ARGV[1], ARGV[1]) > 0 then append(ARGV[1], ARGV[2]) end"
_DROP = "remove('-inf', '(' .. ARGV[1])"
_LEASE = """
if (redis.call('GET', 'afra:lease') or ARGV[1]) ~= ARGV[1] then return 0 end
redis.call('DEL', 'afra:lease')
if ARGV[2] ~= '0' then redis.call('SET', 'afra:lease', ARGV[1], 'PX', ARGV[2]) end
return 1
"""


class RedisStore(Store):
    """It may be down when the service starts. Once it has left a call unanswered, only `tidy` waits for it again."""

    def __init__(self, url: str) -> None:
        try:
            self._redis: Any = redis.Redis.from_url(
                url, socket_timeout=TIMEOUT_SECONDS, socket_connect_timeout=TIMEOUT_SECONDS
            )
        except ValueError:  # its message may quote the password
            raise InputError("--store: expected redis://[:PASSWORD@]HOST[:PORT][/DATABASE]") from None
        self._read, self._write, self._rewrite, self._drop, self._lease = (
            self._redis.register_script(_COMMON + script) for script in (_READ, _WRITE, _REWRITE, _DROP, _LEASE)
        )
        self._refusal = ""
        with suppress(StoreError):
            self.tidy()

    def read(self, keys: Sequence[str], limit: int) -> tuple[bytes, int]:
        with self._failures():
            facts, position = self._read(args=[msgspec.json.encode(keys), limit])
        return facts, int(position)

    def write(self, change: Change) -> int:
        fields = {name: value for name, value in vars(change).items() if name != "entry"}
        with self._failures():
            return self._write(
                args=[msgspec.json.encode(fields), change.entry, microseconds(), KEPT_SECONDS, FORMAT_VERSION]
            )

    def stock(self) -> dict[str, bool]:
        with self._failures():
            return {item.decode(): value == b"true" for item, value in self._redis.hgetall("afra:stock").items()}

    def journal_page(self, start: int) -> list[tuple[int, bytes]]:
        with self._failures():
            members = self._redis.zrangebyscore("afra:journal", start, "+inf", start=0, num=PAGE)
        return [(int(position), entry) for position, _, entry in (member.partition(b":") for member in members)]

    def journal_bytes(self) -> int:
        with self._failures():
            return int(self._redis.hget("afra:state", "bytes") or 0)

    def rewrite(self, position: int, entry: bytes) -> None:
        with self._failures():
            self._rewrite(args=[position, entry])

    def drop_journal(self, end: int) -> None:
        with self._failures():
            self._drop(args=[end])

    def lease(self, owner: str, seconds: float) -> bool:
        with self._failures():
            return bool(self._lease(args=[owner, round(seconds * 1_000)]))

    def tidy(self) -> None:
        """Redis expires facts itself. This finds out whether it answers, and in a format that we know."""
        with self._failures(probing=True):
            version = int(self._redis.hget("afra:state", "format") or FORMAT_VERSION)
        self._refusal = f"it has format {version}: upgrade AFRA" if version > FORMAT_VERSION else ""
        check_format(version, "the store in Redis")

    def overwrite_deleted(self) -> None:
        """Redis rewrites its files when its own settings say."""

    def close(self) -> None:
        self._redis.close()

    @contextmanager
    def _failures(self, probing: bool = False) -> Iterator[None]:
        if self._refusal and not probing:
            raise StoreError(f"Redis: {self._refusal}")
        try:
            yield
        except redis.RedisError as error:
            if isinstance(error, redis.TimeoutError):
                self._refusal = str(error)
            raise StoreError(f"Redis: {error}") from None
