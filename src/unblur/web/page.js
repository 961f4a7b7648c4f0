// Gradio clamps a slider's number when it loses focus. An angle is periodic, so wrap it first.
document.addEventListener("blur", ({ target }) => {
    if (target.matches?.("#angle input[type=number]") && Math.abs(target.value) > 180) {
        target.value %= 180;
        target.dispatchEvent(new Event("input", { bubbles: true }));
    }
}, true);

// "Full size" shows a crop of this size, so that an image pixel takes one CSS pixel.
window.unblurGetViewportSize = () => {
    const element = document.querySelector("#comparison");
    return [element?.clientWidth ?? 0, element?.clientHeight ?? 0];
};
