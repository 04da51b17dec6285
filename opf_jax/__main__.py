from opf_jax.cli import main

main()
