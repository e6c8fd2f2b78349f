import sys

from neural_coherence._cli import main

sys.exit(main())
