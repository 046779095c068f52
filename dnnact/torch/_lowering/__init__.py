"""From an ATen graph to a program: `reading`, then `passes`, then `assembly`."""
