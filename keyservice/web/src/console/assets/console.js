// Adds copy buttons, the "/" shortcut for the search box, live updates of receipts, and safe reloads.
// Every page also works without this script.

/** @param {Element} box */
function addCopyButton(box) {
  const button = document.createElement("button");
  const text = box.textContent ?? "";
  button.type = "button";
  button.textContent = "Copy";
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
      setTimeout(() => (button.textContent = "Copy"), 1500);
    } catch {
      getSelection()?.selectAllChildren(box.firstElementChild ?? box);
    }
  });
  box.append(button);
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const search = document.querySelector(".search [name=q]");
  const isTyping = document.activeElement?.matches("input, textarea, select");
  const isPlain = !event.ctrlKey && !event.metaKey && !event.altKey;
  if (event.key === "/" && isPlain && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
}

/** Replaces the parts of the page that changed, and returns whether it may change again. */
async function refreshReceipt() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
  // A redirect means that the sign-in has ended.
  if (response.redirected) location.reload();
  if (!response.ok || response.redirected) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-part]")) {
    const fresh = page.getElementById(part.id);
    if (!fresh || fresh.innerHTML === part.innerHTML) continue;
    const focused = part.querySelector("a:focus")?.getAttribute("href");
    part.replaceChildren(...fresh.childNodes);
    [...part.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
  }
  return page.querySelector("[data-changing]") !== null;
}

async function followReceipt() {
  const stalled = document.getElementById("stalled");
  // Back off, because most nodes confirm within a second but the others may take days.
  for (let pause = 300, isChanging = true; isChanging; pause = Math.min(pause * 1.1, 5000)) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    try {
      isChanging = await refreshReceipt();
      stalled?.toggleAttribute("hidden", true);
    } catch {
      stalled?.toggleAttribute("hidden", false);
    }
  }
}

document.querySelectorAll(".copyable").forEach(addCopyButton);
document.addEventListener("keydown", focusSearch);
if (document.querySelector("[data-changing]")) followReceipt();
// Some pages answer a POST directly, such as the review of an import that is too long for an address.
// After this, reloading one or coming back to it opens its form anew, with no question from the browser.
history.replaceState(null, "", location.href);
