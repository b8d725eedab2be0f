// The tone and the words of each state's badge.

/** @type {Record<api.Listed["state"] | api.Run["outcome"] | api.Health["state"] | api.ChannelHealth["state"], Tone>} */
const TONES = {
  running: "live",
  done: "good",
  active: "good",
  up: "good",
  failed: "bad",
  unreadable: "bad",
  broken: "bad",
  failing: "bad",
  unfinished: "warn",
  missed: "warn",
  paused: "warn",
  capped: "warn",
  starting: "warn",
  stopped: "warn",
  waiting: "idle",
  cancelled: "idle",
  idle: "idle",
  queued: "idle",
  skipped: "idle",
  finished: "idle",
  removed: "idle",
};

/** @type {Partial<Record<api.Park["awaits"], State>>} */
const WAITS = {
  permission: ["warn", "needs you"],
  key: ["warn", "needs a key"],
  login: ["warn", "needs a login"],
  model: ["warn", "waiting"],
};

/** @param {keyof typeof TONES} state @param {Pick<api.Park, "awaits"> | null} [waiting] @returns {State} */
export function stateOf(state, waiting) {
  return waiting ? (WAITS[waiting.awaits] ?? ["idle", "waiting"]) : [TONES[state] ?? "idle", state];
}
