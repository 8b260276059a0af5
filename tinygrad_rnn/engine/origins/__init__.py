"""Where in the user's program each node was made: which call, which pass, which instruction.

`stack` gives each node one of the `scopes`, by keeping one of the `cursors` on each running call.
They read a `listing` of each function, made from its bytecode: `flow` finds the loops, and
`statements` the variables. `jumps` reports each pass of a loop, and `marks` lets `tr.steps`
have the last word on a loop.
"""
