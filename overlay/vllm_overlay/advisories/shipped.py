"""The advisories of all the installed packages of patches, as one record."""

from vllm_overlay import runtime
from vllm_overlay.advisories import record
from vllm_overlay.patch import When
from vllm_overlay.shipped import shipped


def whole_record() -> record.Record | None:
    if not (records := shipped(record.FILE, record.parse)):
        return None
    advisories = [advisory for each in records for advisory in each.advisories]
    return record.Record(min(each.indexed_to for each in records), records[0].since, advisories)


def conditions() -> list[When]:
    """Returns the `when` of every advisory and every patch."""
    advisories = known.advisories if (known := whole_record()) else ()
    patches = runtime.load_catalogue().patches.values()
    return [*(each.when for each in advisories), *(each.when for each in patches)]
