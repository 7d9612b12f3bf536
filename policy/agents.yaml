# The built-in profiles for coding agents, in the format of config.yaml.
# In a value, {home} stands for the caller's home.
profiles:
  claude:
    live: true
    lasting-home: .claude
    allow: [api.anthropic.com, claude.ai, claude.com, platform.claude.com, console.anthropic.com]
    deny: [statsig.anthropic.com, statsig.com, "*.statsig.com", sentry.io, "*.sentry.io", "*.datadoghq.com", downloads.claude.ai]
    secret-if-set: [ANTHROPIC_API_KEY@api.anthropic.com, CLAUDE_CODE_OAUTH_TOKEN@api.anthropic.com]
    deny-read: [~/.docker] # it looks there at every start
    env:
      - "CLAUDE_CONFIG_DIR={home}/.claude" # moves ~/.claude.json into the lasting folder
      - CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1
      - CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1 # a clone from GitHub at every start
      - DISABLE_AUTOUPDATER=1
      - DISABLE_TELEMETRY=1
      - DISABLE_ERROR_REPORTING=1
  codex:
    live: true
    lasting-home: .codex
    allow: [api.openai.com, auth.openai.com, chatgpt.com]
    # The last is its tip of the day.
    deny: [ab.chatgpt.com, sentry.io, "*.sentry.io", "GET https://raw.githubusercontent.com/openai/codex/main/announcement_tip.toml"]
    secret-if-set: [OPENAI_API_KEY@api.openai.com, CODEX_API_KEY@api.openai.com]
  gemini:
    live: true
    lasting-home: .gemini
    allow: [generativelanguage.googleapis.com, cloudcode-pa.googleapis.com, oauth2.googleapis.com]
    deny: [play.googleapis.com]
    secret-if-set: [GEMINI_API_KEY@generativelanguage.googleapis.com]
    env: [NO_BROWSER=true]
