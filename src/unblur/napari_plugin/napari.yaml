name: unblur
display_name: unblur
categories: [Image Processing]
contributions:
  commands:
    - id: unblur.restore
      title: Remove blur and noise
      python_name: unblur.napari_plugin.widget:RestoreWidget
  widgets:
    - command: unblur.restore
      display_name: Restore
