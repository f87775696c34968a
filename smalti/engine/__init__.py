"""The query engine. Its folders follow a query's life: sql, plan, codegen, storage, runtime."""
