from ustar.app.cli import app

app(prog_name="ustar")
