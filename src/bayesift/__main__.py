from bayesift.cli import main

raise SystemExit(main())
