import sys

from riskfit.cli.main import main

sys.exit(main())
