// A function's body, run in another site's page: what can it get from the region?
const [region, token] = arguments;
const outcome = (attempt) => attempt.then(() => "served", () => "refused");
const embed = (tag, src) =>
  new Promise((onload, onerror) => {
    document.body.append(Object.assign(document.createElement(tag), { src, onload, onerror }));
  });
const remove = (options) =>
  fetch(`${region}v1/actions/delete`, { method: "POST", body: '{"nodes":["web"]}', ...options });
return embed("iframe", region).then(() =>
  Promise.all([
    outcome(remove({ headers: { Authorization: `Bearer ${token}` } })),
    outcome(remove({ mode: "no-cors", credentials: "include" })),
    outcome(embed("img", `${region}console/icon.svg`)),
  ]),
);
