import gc


def main() -> None:
    gc.disable()  # imports make no garbage, and collecting meanwhile costs a fifth of the start
    from gpuview import cli

    gc.freeze()
    cli.main()


if __name__ == "__main__":
    main()
