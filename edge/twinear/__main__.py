from twinear.cli import main

main(prog_name="twinear")
