"""The typed, structured SSA form that every stage of the compiler reads and writes."""
