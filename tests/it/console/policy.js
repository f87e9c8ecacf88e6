// A function's body, run in the console: what does its policy refuse?
const broken = new Set();
const thrown = (attempt) => {
  try {
    attempt();
  } catch {
    return true;
  }
  return false;
};
return new Promise((resolve) => {
  document.addEventListener("securitypolicyviolation", (event) => {
    broken.add(event.effectiveDirective);
    if (broken.size < 3) return;
    const names = [...broken].sort();
    resolve([names, thrown(() => trustedTypes.createPolicy("any", {})) && "trusted-types"]);
  });
  thrown(() => document.body.insertAdjacentHTML("beforeend", "<b>markup</b>"));
  document.body.setAttribute("style", "color: red");
  fetch("data:,elsewhere").catch(() => {});
});
