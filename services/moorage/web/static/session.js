// Who is signed in, and the server's time.

export const session = { caller: null, clockAhead: 0 };

export const now = () => Date.now() / 1000 + session.clockAhead;
export const seesAll = () => !["member", "agent"].includes(session.caller.role);
export const isAgent = () => session.caller.role === "agent";

/** Whether to offer a command. The server judges each one when it is previewed and sent. */
export const maySend = (type) => !isAgent() && session.caller.commands.includes(type);
