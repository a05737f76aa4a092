import argparse

from benchmarks import recordings

parser = argparse.ArgumentParser(description=recordings.__doc__.splitlines()[0])
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(recordings.SETS))
names = parser.parse_args().names or recordings.SETS
if unknown := set(names) - set(recordings.SETS):
    parser.error(f"no set is named {min(unknown)}. Choose from {', '.join(recordings.SETS)}.")
for name in names:
    print(recordings.made(name))
