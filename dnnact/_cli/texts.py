"""The texts on which a command measures a precision's error."""

from pathlib import Path

from dnnact._errors import describe

MOST_BYTES = 64 << 20
SAMPLES = (
    "How do I keep bread from going stale?",
    "Bread stays soft for longer in a closed box at room temperature than in the refrigerator.",
    "When does the last train leave for the airport?",
    "Trains to the airport run every twenty minutes, and the last one leaves at midnight.",
    "why is the sky blue",
    "Air scatters short waves of sunlight more than long ones, so blue comes from all sides.",
    "Reset a forgotten password",
    "Choose the link under the login form. We will send a code to your address.",
    "The committee put off its vote until March, after several members asked for new figures.",
    "She had never seen the sea before, and stood on the dune until it was too dark to see it.",
    "A library keeps each plan that it has built, so that the next call can start at once.",
    "The battery lasts for two days, but the screen is hard to read in the sun. Three stars.",
)


def read_texts(path: str) -> list[str]:
    """One on each line that is not empty."""
    try:
        with Path(path).expanduser().open("rb") as file:
            stored = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(stored) > MOST_BYTES:
        raise ValueError(f"{path} is over {MOST_BYTES >> 20} MiB; a few hundred texts are enough")
    try:
        text = stored.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        where = f"at byte {error.start}, {describe(error.object[error.start : error.end])}"
        raise ValueError(f"{path} is not UTF-8 ({where}); save it as UTF-8") from None
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text, since it has zero bytes; save it as UTF-8")
    lines = text.replace("\r", "\n").split("\n")
    if not (texts := [line.strip() for line in lines if line.strip()]):
        raise ValueError(f"{path} has no text; put one on each line")
    return texts
