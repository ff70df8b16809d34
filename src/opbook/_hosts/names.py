"""A site as text, which a host can keep in a graph, a cache or a file."""

import json
from typing import Any

from opbook._hosts.pullback import steps_of
from opbook._hosts.site import Site, site_for
from opbook._identity import digest
from opbook._library import get_op

_FORMAT = 1

# Compiled code may run at any time, so these stay.
_SITES: dict[str, Site] = {}


def _bits(flags: tuple[bool, ...]) -> str:
    return "".join("01"[flag] for flag in flags)


def _flags(bits: str) -> tuple[bool, ...]:
    return tuple(bit == "1" for bit in bits)


def _describe(site: Site) -> dict[str, Any]:
    """The digest keeps a host's cache from serving code that was made for an older op."""
    op = site.facts.op
    common = {
        "op": f"{op.library.name}::{op.name}",
        "digest": digest(op),
        "gives": _bits(site.gives),
    }
    if site.descent:
        parent, has_grad, wanted, step = site.descent
        return common | {"of": _describe(parent), "step": [_bits(has_grad), _bits(wanted), step]}
    call = {"params": site.form.params(), "train": site.train, "present": _bits(site.present)}
    return common | call | {"frozen": site.is_frozen}


def text_of(site: Site) -> str:
    if "text" not in site.cache:
        site.cache["text"] = json.dumps(_describe(site) | {"format": _FORMAT})
        _SITES.setdefault(site.cache["text"], site)
    text: str = site.cache["text"]
    return text


def _find(told: dict[str, Any], must_match: bool) -> Site:
    if "of" in told:
        has_grad, wanted, step = told["step"]
        site = steps_of(_find(told["of"], True), _flags(has_grad), _flags(wanted))[1][int(step)]
        return site.whole if "0" not in told["gives"] else site
    op = get_op(told["op"])
    if must_match and digest(op._definition) != told["digest"]:
        raise RuntimeError(
            f"{op.name}: this compiled gradient was made for another version of the op"
        )
    node = op._parse(told["params"], len(told["present"]))
    site = site_for(node, told["train"], _flags(told["present"]))
    return site.frozen if told["frozen"] else site


def site_named(text: str) -> Site:
    """A text from another process means the op that has its name here."""
    if text not in _SITES:
        told = json.loads(text)
        if told.get("format") != _FORMAT:
            raise ValueError(
                f"opbook: a saved call must have format {_FORMAT}; got {told.get('format')!r}"
            )
        _SITES[text] = _find(told, False)
    return _SITES[text]
