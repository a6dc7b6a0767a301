from hpe_core.cli import main

raise SystemExit(main())
