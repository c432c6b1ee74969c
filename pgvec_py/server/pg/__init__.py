"""The PostgreSQL backend that runs this code: its C variables, SPI and errors."""
