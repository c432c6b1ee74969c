from pgvec_py.cli import main

main(prog_name="pgvec")
