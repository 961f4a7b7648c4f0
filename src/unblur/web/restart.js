// A tab's state and files end with its server, after which its controls would silently do nothing.
(() => {
    const POLL_INTERVAL_MILLISECONDS = 2000;
    const dialog = Object.assign(document.createElement("dialog"), { id: "restart" });
    dialog.innerHTML = "<p></p><button>Reload</button>";
    dialog.querySelector("button").onclick = () => location.reload();

    async function getConnectionMessage() {
        try {
            const response = await fetch("/instance", { cache: "no-store" });
            const isSameServer = (await response.text()) === window.unblurInstanceId;
            return isSameServer ? "" : "unblur was restarted. Reload this page to continue.";
        } catch {
            return "unblur has stopped. Run “unblur serve” again, then reload this page.";
        }
    }

    async function checkServer() {
        const message = await getConnectionMessage();
        dialog.querySelector("p").textContent = message;
        if (!message) dialog.close();
        else if (!dialog.open) document.body.appendChild(dialog).showModal();
    }

    setInterval(checkServer, POLL_INTERVAL_MILLISECONDS);
    window.addEventListener("focus", checkServer);  // a background tab's timers are throttled
})();
