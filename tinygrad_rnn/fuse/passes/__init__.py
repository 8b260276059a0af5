"""From a traced step to scheduled statements: batching, differentiation, lowering, scheduling."""
