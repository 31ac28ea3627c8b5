"""The formula language, as text and trees. It knows nothing of data, and nothing in it is ever run as code.

`parser` reads the text into the `syntax`, and `algebra` expands that into terms. `design.binding` goes on from there.
"""
