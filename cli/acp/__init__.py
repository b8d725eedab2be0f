"""`perdure acp`: the relay between an editor's pipes and the transport worker."""
