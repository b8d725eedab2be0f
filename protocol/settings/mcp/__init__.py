"""The settings of MCP servers, which people paste from READMEs and from the files of other clients.

`forms` puts what was written into Perdure's own keys, and `variables` then fills in each `${VAR}`. Only a home that has
a server imports them.
"""
