"""`Graph.optimize`: the search for a better or a cheaper version of a user's graph.

A `Setting` is one thing that can be set, and a `Variant` the settings that differ from the graph as
written. `sites` finds what may be set, `editing` makes a variant's graph, and `trials` runs it.
`search` picks a variant, and `confirmation` tries it on tasks that were held back. `stages` does
these in order, and `job` is the way in.
"""
