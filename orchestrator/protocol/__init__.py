"""UHP objects, errors and the assembler. No I/O."""
