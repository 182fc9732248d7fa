from vllm_overlay.cli.main import main

raise SystemExit(main())
