"""`perdure chaos`: a real stack in a throwaway home, signalled at random while clients use it, then audited."""
