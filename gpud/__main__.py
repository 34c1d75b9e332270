from gpud.cli.main import main

raise SystemExit(main())
