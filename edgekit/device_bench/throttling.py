"""Reading throttling out of the agent's sensors."""

from edgekit.device_bench.agent import Message

# Bits 0 to 3 of `vcgencmd get_throttled`. Bits 16 to 19 say the same of any time since boot.
PI_CAUSES = ("under-voltage", "capped frequency", "throttling", "soft temperature limit")
SINCE_BOOT = 16


def throttling(before: Message, after: Message) -> list[str]:
    """Why the clock was held back between two readings."""
    newly_recorded = (after["pi_flags"] & ~before["pi_flags"]) >> SINCE_BOOT
    active = after["pi_flags"] | newly_recorded
    causes = [cause for bit, cause in enumerate(PI_CAUSES) if active >> bit & 1]
    if after["clock_capped"] or after["throttle_events"] > before["throttle_events"]:
        causes.append("clock lowered for heat")
    return causes
