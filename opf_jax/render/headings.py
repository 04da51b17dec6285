"""The headings of a verdict's parts, by their keys in the JSON."""

VERDICT_PARTS = {
    "keep": "What to keep",
    "certainty": "How sure that is",
    "next_steps": "What would settle it",
}
