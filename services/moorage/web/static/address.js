// The address holds the whole view, so that links, a reload and Back keep it.

export const param = (name) => new URLSearchParams(location.search).get(name);
export const USUAL_POOL = "default";
export const pool = () => param("pool") || USUAL_POOL;
export const offset = (name = "offset") => Math.max(0, Math.min(1e9, Number.parseInt(param(name)) || 0));

/** One of the choices, or the first, so that an edited address still shows something. */
export const choice = (name, choices) => (choices.includes(param(name)) ? param(name) : choices[0]);

function written(params) {
  return `?${new URLSearchParams(Object.entries(params).filter(([, value]) => value != null))}`;
}

/** Another view of this pool. */
export const to = (params) => written({ pool: param("pool"), ...params });

/** This view, with some parameters changed. Null removes one. */
export const changed = (params) => written({ ...Object.fromEntries(new URLSearchParams(location.search)), ...params });
