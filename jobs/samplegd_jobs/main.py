"""The entry point. Every local worker process imports this module again, so it imports nothing at the top."""


def main() -> None:
    import gc

    gc.set_threshold(100_000)  # a job's start is mostly imports, and collecting among them is an eighth of their time
    from samplegd_jobs.app import build_app

    try:
        build_app()(prog_name="samplegd")
    finally:
        gc.freeze()  # spares the interpreter a last walk through every library's objects
