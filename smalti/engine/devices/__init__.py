"""The devices of a connection: their memory, their streams and the copies between them."""
