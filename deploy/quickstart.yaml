# Three published servers behind one endpoint. Needs Node.js, for npx.
# docs/configuration.md has every setting.
mcpServers:
  files:
    command: npx
    args: [-y, "@modelcontextprotocol/server-filesystem", ../docs]
    inheritEnv: &npm ["NPM_CONFIG_*", "npm_config_*"]
    isolation: shared # it keeps no state, so one process serves everyone

  memory:
    command: npx
    args: [-y, "@modelcontextprotocol/server-memory"]
    env:
      MEMORY_FILE_PATH: ${userDir}/memory.jsonl # one graph for each user
    inheritEnv: *npm

  everything:
    command: npx
    args: [-y, "@modelcontextprotocol/server-everything"]
    inheritEnv: *npm
