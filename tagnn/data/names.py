"""The names that a log's columns usually have."""

import re
from collections.abc import Sequence
from functools import lru_cache

ABSENT = "none"
BASKETS, ITEM_LISTS = "invoice invoiceno basketid orderid", "itemids productids items products"
# Each role has lists in order of preference. A later one counts only if the first finds nothing.
_USUAL = {
    "user": ["user userid uid customer customerid visitor visitorid clientid memberid"],
    "session": [
        "session sessionid sid usersession visitid",
        f"domainsessionid gasessionid gasessionidintvalue {BASKETS}",
    ],
    "item": [
        "itemid productid item iid product sku stockcode songid trackid movieid articleid clickarticleid",
        f"aid tisku {ITEM_LISTS}",
    ],
    "time": [
        "timestamp time ts datetime date eventtime eventtimestamp eventdate createdat invoicedate clicktimestamp",
        "eventts derivedtstamp collectortstamp",
    ],
    "device": ["anonymousid domainuserid userpseudoid"],  # of Segment, Snowplow and GA4
    "order": ["timeframe addtocartorder"],  # of Diginetica and Instacart
}
_OF_THE_EVENT = ("context", "properties", "event_params.ga_session_id")  # objects whose fields describe the event


@lru_cache(1 << 14)
def folded(name: str) -> str:
    """Without RecBole's type, or the number of a repeated name.

    >>> folded(" User_ID:token ")
    'userid'
    """
    return re.sub(r":(token|float)(_seq)?\s*$|#\d+$|[\W_]", "", name).lower()


def matching(name: str, names: Sequence[str]) -> list[str]:
    return [name] if name in names else [other for other in names if folded(other) == folded(name)]


def usual(role: str, names: Sequence[str], item: str = "") -> list[str]:
    """The columns with a usual name for a role, best first. Failing outer names, inner ones beside the ``item`` count.

    >>> usual("user", ["seller.user_id", "events.user_id"], item="events.sku")
    ['events.user_id']
    """

    def is_near(name: str) -> bool:
        return role == "item" or (parent := name.rpartition(".")[0]) in _OF_THE_EVENT or item.startswith(f"{parent}.")

    inner = [name for name in names if "." in name and is_near(name)]
    for depth, among in ((0, names), (1, inner), (2, inner)):
        keys = {name: folded("".join(name.split(".")[-depth:])) for name in among}
        for known in map(str.split, _USUAL[role]):
            if found := [name for name in among if keys[name] in known]:
                return sorted(found, key=lambda name: (name.count("."), known.index(keys[name])))
    return []


def has_role(name: str) -> bool:
    return any(usual(role, [name], name) for role in _USUAL)


def parts_of(name: str | None, names: Sequence[str]) -> list[str]:
    """The columns that a role's setting joins with a plus."""
    return [] if name is None or name == ABSENT else [name] if matching(name, names) else name.split("+")


def is_analytics(names: Sequence[str]) -> bool:
    """Whether this is an analytics export, which has several columns for a role, and events about no item."""
    return bool(usual("device", names))


def is_tmall(names: Sequence[str]) -> bool:
    """The IJCAI-15 layout: days as MMDD, and action 0 for a click."""
    return {"userid", "itemid", "catid", "brandid", "timestamp", "actiontype"} <= set(map(folded, names))
