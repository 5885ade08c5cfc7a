from collections.abc import Callable

# Takes a title, how much is done and in all, and a note.
Progress = Callable[[str, int, int, str], None]
