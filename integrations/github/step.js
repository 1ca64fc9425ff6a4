// Only a JavaScript action can have a step that runs after the job. The work is in the two scripts.
const { spawnSync } = require("node:child_process");
const { appendFileSync } = require("node:fs");
const { join } = require("node:path");

const script = process.env.STATE_started ? "finish" : "start";
if (script === "start") appendFileSync(process.env.GITHUB_STATE, "started=yes\n");
const result = spawnSync("bash", [join(__dirname, script)], { stdio: "inherit" });
if (result.error) throw result.error;
process.exitCode = result.status ?? 1;
