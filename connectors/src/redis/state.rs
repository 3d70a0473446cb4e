//! Redis as the store of a [`Persistent`](crate::remote::Persistent) aggregate.

use squall_topology::Result;

use super::{Connection, Redis};
use crate::remote::{Held, KeyValueStore, Swap};

/// Each key has two arguments: what it should hold, empty for nothing, and what to set it to. With
/// `WATCH`, one changed key would undo all the others. `MGET` takes a key of another type for absent.
const SWAP: &str = "
local held, absent, writes, written, made = redis.call('MGET', unpack(KEYS)), {}, {}, {}, {}
for i, key in ipairs(KEYS) do
    if not held[i] then absent[#absent + 1] = key end
    made[i] = not written[key] and (held[i] or '') == ARGV[2 * i - 1] and 1 or 0
    if made[i] == 1 then
        written[key] = true
        writes[#writes + 1] = key
        writes[#writes + 1] = ARGV[2 * i]
    end
end
if #absent > 0 and redis.call('EXISTS', unpack(absent)) > 0 then
    for _, key in ipairs(absent) do
        if redis.call('EXISTS', key) > 0 then
            return redis.error_reply('ERR `' .. key .. '` is not a string: delete it, or choose another key')
        end
    end
end
if #writes > 0 then redis.call('MSET', unpack(writes)) end
return made";

impl KeyValueStore for Redis {
    fn read(redis: &mut Connection, keys: &[&[u8]]) -> Result<Vec<Option<Held>>> {
        if keys.is_empty() {
            return redis.ask(&redis::cmd("PING")).map(|()| Vec::new());
        }
        let strings: Vec<Option<Vec<u8>>> = redis.ask(redis::cmd("MGET").arg(keys))?;
        Ok(strings.into_iter().map(|it| it.map(|bytes| Held { bytes, revision: 0 })).collect())
    }

    fn swap(redis: &mut Connection, swaps: &[Swap]) -> Result<Vec<bool>> {
        let mut command = redis::cmd("EVAL");
        command.arg(SWAP).arg(swaps.len());
        for swap in swaps {
            command.arg(swap.key);
        }
        for Swap { old, new, .. } in swaps {
            command.arg(old.as_ref().map_or(&[][..], |old| &old.bytes)).arg(new);
        }
        redis.ask(&command)
    }
}
