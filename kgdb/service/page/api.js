// Requests to the service.

import { getToken } from "./token.js";

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function get(path, parameters = {}) {
  const definedEntries = Object.entries(parameters).filter(([, value]) => value != null);
  return request(`${path}?${new URLSearchParams(definedEntries)}`);
}

export const post = (path, body) =>
  request(path, { method: "POST", body: JSON.stringify(body) }, { "Content-Type": "application/json" });

async function request(url, options = {}, headers = {}) {
  const token = getToken();
  if (token) headers.Authorization = `Bearer ${token}`;
  const response = await fetch(url, { ...options, headers }).catch(() => {
    throw new ApiError(503, "The service does not answer. Check that kgdb serve is running.");
  });
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new ApiError(response.status, body.detail ?? response.statusText);
  return body;
}
